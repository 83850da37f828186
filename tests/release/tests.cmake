# What a user installs, and what later releases must keep.

dowel_test(release.abi ${here}/release/abi.sh $<TARGET_FILE:dowel>)
dowel_test(release.install ${here}/release/install.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
dowel_test(release.packages ${here}/release/packages.sh ${PROJECT_BINARY_DIR})
dowel_test(release.arm ${here}/release/arm.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/arm)
if(TARGET matmul)
    add_executable(test_confine release/confine.c)
    target_link_libraries(test_confine PRIVATE test_expect)
    dowel_test(release.container ${here}/release/container.sh $<TARGET_FILE:test_confine>
        ${PROJECT_BINARY_DIR})
endif()
